<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="indirect_response_stimulated_production" name="Indirect response III: stimulated production"
         timeUnits="hour">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A turnover model. The response is produced at the constant rate kin = baseline * kout
          and lost at a first-order rate. It starts at its baseline, in the unit of its
          measurements. Drug stimulates its production, so it rises.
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
      <parameter id="smax" name="Largest fractional stimulation" value="2" units="dimensionless" constant="true"/>
      <parameter id="sc50" name="Concentration at half the largest stimulation" value="1" units="mg_per_L" constant="true"/>
      <parameter id="stimulation" name="Fractional stimulation" units="dimensionless" constant="false"/>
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
      <assignmentRule variable="stimulation">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><divide/>
            <apply><times/><ci>smax</ci><ci>drug_concentration</ci></apply>
            <apply><plus/><ci>sc50</ci><ci>drug_concentration</ci></apply>
          </apply>
        </math>
      </assignmentRule>
      <rateRule variable="response">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>loss_rate</ci>
            <apply><minus/>
              <apply><times/>
                <ci>baseline</ci>
                <apply><plus/><cn sbml:units="dimensionless">1</cn><ci>stimulation</ci></apply>
              </apply>
              <ci>response</ci>
            </apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
