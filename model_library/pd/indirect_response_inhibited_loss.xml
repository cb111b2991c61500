<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="indirect_response_inhibited_loss" name="Indirect response II: inhibited loss"
         timeUnits="hour">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A turnover model. The response is produced at the constant rate kin = baseline * kout
          and lost at a first-order rate. It starts at its baseline, in the unit of its
          measurements. Drug inhibits its loss, so it rises.
        </p>
        <p class="reference">
          Dayneka NL, Garg V, Jusko WJ (1993). Comparison of four basic models of indirect
          pharmacodynamic responses. J Pharmacokinet Biopharm 21:457-478.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.response" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_hour" name="1/h">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="baseline" name="Response without drug" value="100" units="dimensionless" constant="true"/>
      <parameter id="loss_rate" name="Loss rate constant, kout" value="0.1" units="per_hour" constant="true"/>
      <parameter id="imax" name="Largest fractional inhibition, at most 1" value="0.9" units="dimensionless" constant="true"/>
      <parameter id="ic50" name="Concentration at half the largest inhibition" value="1" units="mg_per_L" constant="true"/>
      <parameter id="inhibition" name="Fractional inhibition" units="dimensionless" constant="false"/>
      <parameter id="response" name="Response" units="dimensionless" constant="false"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="response">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>baseline</ci>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <assignmentRule variable="inhibition">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><divide/>
            <apply><times/><ci>imax</ci><ci>drug_concentration</ci></apply>
            <apply><plus/><ci>ic50</ci><ci>drug_concentration</ci></apply>
          </apply>
        </math>
      </assignmentRule>
      <rateRule variable="response">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>loss_rate</ci>
            <apply><minus/>
              <ci>baseline</ci>
              <apply><times/>
                <apply><minus/><cn sbml:units="dimensionless">1</cn><ci>inhibition</ci></apply>
                <ci>response</ci>
              </apply>
            </apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
