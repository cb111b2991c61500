<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="tumour_growth_simeoni" name="Tumour growth inhibition (Simeoni)"
         timeUnits="day">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A xenograft tumour (tumor) grows exponentially and then linearly; the exponent 20 makes
          the switch sharp. Drug damages growing cancer cells, which pass through three stages
          before they die.
        </p>
        <p class="reference">
          Simeoni M, Magni P, Cammia C, et al. (2004). Predictive pharmacokinetic-pharmacodynamic
          modeling of tumor growth kinetics in xenograft models after administration of anticancer
          agents. Cancer Res 64:1094-1101.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.tumour_weight" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="g" name="g">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="g_per_day" name="g/d">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="0" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_mg_per_day" name="L/mg/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="gram" exponent="-1" scale="-3" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="initial_weight" name="Tumour weight at the start" value="0.05" units="g" constant="true"/>
      <parameter id="lambda_0" name="Exponential growth rate" value="0.27" units="per_day" constant="true"/>
      <parameter id="lambda_1" name="Linear growth rate" value="0.8" units="g_per_day" constant="true"/>
      <parameter id="damage_transit_rate" name="Transit rate constant of damaged cells, k1" value="1" units="per_day" constant="true"/>
      <parameter id="potency" name="Potency of the drug, k2" value="0.6" units="L_per_mg_per_day" constant="true"/>
      <parameter id="tumour_weight" name="Tumour weight" units="g" constant="false"/>
      <parameter id="growing" name="Growing cells" units="g" constant="false"/>
      <parameter id="damaged_1" name="Damaged cells, stage 1" units="g" constant="false"/>
      <parameter id="damaged_2" name="Damaged cells, stage 2" units="g" constant="false"/>
      <parameter id="damaged_3" name="Damaged cells, stage 3" units="g" constant="false"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="growing">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>initial_weight</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="damaged_1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="g">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="damaged_2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="g">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="damaged_3">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="g">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <assignmentRule variable="tumour_weight">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><plus/>
            <ci>growing</ci>
            <ci>damaged_1</ci>
            <ci>damaged_2</ci>
            <ci>damaged_3</ci>
          </apply>
        </math>
      </assignmentRule>
      <rateRule variable="growing">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><minus/>
            <apply><divide/>
              <apply><times/><ci>lambda_0</ci><ci>growing</ci></apply>
              <apply><power/>
                <apply><plus/>
                  <cn sbml:units="dimensionless">1</cn>
                  <apply><power/>
                    <apply><divide/>
                      <apply><times/><ci>lambda_0</ci><ci>tumour_weight</ci></apply>
                      <ci>lambda_1</ci>
                    </apply>
                    <cn sbml:units="dimensionless">20</cn>
                  </apply>
                </apply>
                <cn sbml:units="dimensionless">0.05</cn>
              </apply>
            </apply>
            <apply><times/><ci>potency</ci><ci>drug_concentration</ci><ci>growing</ci></apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="damaged_1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><minus/>
            <apply><times/><ci>potency</ci><ci>drug_concentration</ci><ci>growing</ci></apply>
            <apply><times/><ci>damage_transit_rate</ci><ci>damaged_1</ci></apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="damaged_2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>damage_transit_rate</ci>
            <apply><minus/><ci>damaged_1</ci><ci>damaged_2</ci></apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="damaged_3">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>damage_transit_rate</ci>
            <apply><minus/><ci>damaged_2</ci><ci>damaged_3</ci></apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
